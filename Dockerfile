# The studio and the API. See docs/docker.md.

# torch's wheels bring cuBLAS, cuDNN, NCCL and NVRTC, so the smallest CUDA image is enough.
FROM nvidia/cuda:13.0.1-base-ubuntu24.04

# Triton compiles its launchers with gcc at run time. tini collects the ranks of a restarted group.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates curl gcc libc6-dev python3-dev python3-venv tini \
    && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=cudnn-fp8
COPY . /src
RUN python3 -m venv /opt/h3 && /opt/h3/bin/pip install --no-cache-dir "/src[${EXTRAS}]"

# The image's own user "ubuntu" has id 1000, as the first user of most hosts does.
RUN install -d -o 1000 -g 1000 /weights /outputs
USER 1000:1000
WORKDIR /outputs
VOLUME ["/weights", "/outputs"]

# HOME is on a volume so that compiled kernels and the card's timings are kept, and so that any --user can write there.
ENV PATH=/opt/h3/bin:$PATH \
    HOME=/weights/home \
    HF_HOME=/weights \
    H3_OUTPUTS=/outputs \
    H3_HOST=0.0.0.0 \
    H3_PORT=7860

EXPOSE 7860
HEALTHCHECK --interval=30s --timeout=5s --start-period=5m --retries=5 \
    CMD curl --fail --silent --noproxy '*' "http://127.0.0.1:${H3_PORT}/health" || exit 1

ENTRYPOINT ["tini", "--", "h3"]
CMD ["serve"]
