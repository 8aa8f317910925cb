"""Imported by the process that workers are forked from, so that it imports for them all."""

import os

from relight.core.startup import WORKER_MODULES, import_quickly

import_quickly(os.environ.get(WORKER_MODULES, "").split())
