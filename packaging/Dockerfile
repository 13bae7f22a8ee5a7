# UNTESTED: no Docker engine was at hand to build or run this.
#
#   docker build -f packaging/Dockerfile -t tandem .
#   docker run --gpus all -p 7860:7860 -e TANDEM_API_KEY=secret -v tandem:/data tandem

FROM python:3.12-bookworm AS build
# Such as "86;89". Empty is every card from Turing to Blackwell.
ARG TANDEM_CUDA_ARCHITECTURES=
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheels /source

FROM python:3.12-slim-bookworm
RUN --mount=from=build,source=/wheels,target=/wheels pip install --no-cache-dir "$(echo /wheels/*.whl)[cuda]"
RUN useradd --uid 1000 --home-dir /data --create-home tandem
USER tandem
# The queue, the pictures and the downloaded models all lie under the home folder.
VOLUME /data
WORKDIR /data
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
EXPOSE 7860
HEALTHCHECK --start-period=10m \
  CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:7860/healthz')"]
ENTRYPOINT ["tandem"]
CMD ["serve", "--host", "0.0.0.0"]
