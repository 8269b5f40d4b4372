# docker build -t shardfit:0.1.0 .
# docker build -t shardfit:0.1.0-cuda --build-arg FLAVOR=cuda .
# Any glibc image with a shell, Python 3.11 and its venv module will do as the base.
ARG BASE_IMAGE=python:3.11-slim-bookworm

# This stage lists the dependencies in a file of their own, so that other edits keep the large layer cached.
FROM $BASE_IMAGE AS requirements
ARG FLAVOR=cpu
WORKDIR /build
COPY pyproject.toml ./
RUN python3 -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; print(*project['dependencies'], *project['optional-dependencies']['delta'], sep='\n')" >requirements.txt \
 && case "$FLAVOR" in \
      cpu) ;; \
      cuda) sed -i '/^tensorflow\(-cpu\)\?[>=]/d' requirements.txt && echo 'tensorflow[and-cuda]' >>requirements.txt ;; \
      *) echo "FLAVOR is '$FLAVOR'; choose cpu or cuda" >&2 && exit 1 ;; \
    esac

# Each flavour's wheel names its own TensorFlow, so that a later `pip install` does not lay the other one over it.
FROM $BASE_IMAGE AS wheel
ARG FLAVOR=cpu
WORKDIR /build
COPY pyproject.toml README.md LICENSE ./
COPY examples/gpu examples/gpu
COPY trainer trainer
RUN python3 -m pip wheel --no-cache-dir --no-deps --wheel-dir dist "$([ "$FLAVOR" = cuda ] && echo ./examples/gpu || echo .)"

FROM $BASE_IMAGE
WORKDIR /opt/shardfit
ENV PATH=/opt/shardfit/venv/bin:$PATH
COPY --from=requirements /build/requirements.txt ./
COPY constraints.txt ./
# All bytecode is compiled now, since none can be written at run time. That includes the standard library's, which
# some base images lack. TensorFlow's C++ headers are removed: they are 12,000 files that training does not use.
# ldconfig lets TensorFlow find the libraries of the CUDA wheels by name.
RUN python3 -m venv venv \
 && pip install --no-cache-dir --compile -c constraints.txt -r requirements.txt \
 && rm -rf venv/lib/python3*/site-packages/tensorflow/include \
 && python -m compileall -q -x '/(site-packages|tests?)/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
 && find "$PWD/venv" -type d -path '*/site-packages/nvidia/*' -name lib >/etc/ld.so.conf.d/cuda-wheels.conf \
 && ldconfig
COPY --from=wheel /build/dist/ ./
RUN pip install --no-cache-dir --compile --no-deps ./shardfit-*.whl

# Only /tmp has to be writable. GKE mounts the GPU driver under /usr/local/nvidia.
ENV HOME=/tmp \
    TMPDIR=/tmp \
    KERAS_HOME=/tmp/.keras \
    MPLCONFIGDIR=/tmp/.matplotlib \
    PYTHONUNBUFFERED=1 \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 65532:65532
WORKDIR /tmp
ENTRYPOINT ["shardfit"]
CMD ["--help"]
