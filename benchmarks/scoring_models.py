"""The models that benchmarks/scoring.py runs, each a class that takes a frame."""

import os
import pickle
from pathlib import Path

import numpy as np


class Encoder:
    """all-MiniLM-L6-v2's architecture with random weights, on rows of 128 tokens."""

    def __init__(self):
        import torch
        from transformers import BertConfig, BertModel

        torch.manual_seed(0)
        config = BertConfig(
            hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
        )
        self.model = BertModel(config).eval().to("cuda" if torch.cuda.is_available() else "cpu")

    def __call__(self, frame):
        import torch

        tokens = torch.as_tensor(np.stack(frame["tokens"])).to(self.model.device)
        with torch.inference_mode():
            parts = [self.model(each).last_hidden_state.mean(1) for each in tokens.split(512)]
        return {"prediction": torch.cat(parts).cpu().numpy()}


class Pipeline:
    def __init__(self):
        self.pipeline = pickle.loads(Path(os.environ["PIPELINE_FILE"]).read_bytes())

    def __call__(self, frame):
        return {"prediction": self.pipeline.predict_proba(frame)[:, 1]}


class Cheap:
    def __call__(self, frame):
        return {"prediction": (2 * frame["x0"] + frame["x1"]).to_numpy()}
