# An image for Dask's scheduler and workers. The wheels bring CUDA, and the host brings the driver.
#   docker build --build-arg EXTRA=cu12 -t relight .
FROM python:3.12-slim
ARG EXTRA=cu13
COPY pyproject.toml README.md /relight/
COPY src /relight/src
COPY flows /relight/flows
COPY tasks /relight/tasks
COPY deployments /relight/deployments
RUN pip install --no-cache-dir "/relight[${EXTRA}]" s3fs && useradd --create-home relight
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER relight
WORKDIR /home/relight
