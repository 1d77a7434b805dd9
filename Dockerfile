# docker build -t odtk .
# docker run --gpus all --ipc host -v "$PWD:/data" odtk train model.pth --images photos --annotations labels.json
FROM python:3.14-slim

# Triton builds the launchers of its GPU kernels with a C compiler.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/odtk
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN pip install --no-cache-dir '.[onnx,geo,video,tensorboard]'

WORKDIR /data
ENTRYPOINT ["odtk"]
