# Untested: no Docker engine has built this file. docs/install.md says what the sandbox needs in a container.
FROM debian:12

RUN apt-get update && apt-get install --yes --no-install-recommends make ca-certificates

# Only what the product needs, so that no corpus, key or .venv of the checkout enters the image.
WORKDIR /opt/frontier-fuzzer
COPY LICENSE MANIFEST.in Makefile README.md pyproject.toml requirements-dev.txt setup.py ./
COPY .ci .ci
COPY bridge bridge
COPY fuzzer fuzzer
COPY instrumentation instrumentation
COPY mutators mutators
COPY native native
COPY seeds seeds
COPY targets targets
RUN make install && .ci/install-packages targets/*/packages.txt && rm -rf /var/lib/apt/lists/* /root/.cache

RUN useradd --create-home fuzz
USER fuzz
WORKDIR /home/fuzz
ENV PATH=/opt/frontier-fuzzer/.venv/bin:$PATH
CMD ["fuzzer", "demo"]
