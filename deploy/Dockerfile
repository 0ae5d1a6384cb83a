# From the repository's root: docker build -f deploy/Dockerfile --target cpu -t tensord:cpu .

# Any Linux with glibc 2.28 or later.
ARG BASE=debian:12-slim
# Any with bash and micromamba.
ARG BUILDER=mambaorg/micromamba:2

FROM ${BUILDER} AS build
USER root
COPY environment.yml /source/
RUN micromamba create --yes --quiet --prefix /env --file /source/environment.yml
ENV PATH=/env/bin:$PATH CONDA_PREFIX=/env
WORKDIR /source
COPY CMakeLists.txt CMakePresets.json LICENSE ./
COPY cmake cmake
COPY kernels kernels
COPY proto proto
COPY server server
COPY client/CMakeLists.txt client/
COPY client/cli client/cli
COPY client/cpp client/cpp
COPY client/examples/sample_client.cc client/examples/
COPY scripts/copy_libraries.sh scripts/
RUN cmake --preset conda -DBUILD_TESTING=OFF \
 && cmake --build --preset conda --parallel "$(nproc)" --target tensord tensorctl \
 && cmake --install build/conda --component server --prefix /cpu --strip \
 && scripts/copy_libraries.sh /cpu $(scripts/copy_libraries.sh --needed /cpu/bin/*) \
 && strip --strip-unneeded /cpu/lib/* \
 && mkdir /state

# What the server loads for a GPU. The driver's library is the host's.
FROM build AS cuda-libraries
RUN scripts/copy_libraries.sh /cuda /env/lib/libnvrtc.so.?? /env/lib/libnvrtc-builtins.so.??.? \
      /env/lib/libcublas.so.?? /env/lib/libcublasLt.so.?? /env/lib/libcufft.so.?? \
      /env/lib/libcusolver.so.?? /env/lib/libcusparse.so.?? /env/lib/libnvJitLink.so.??

FROM ${BASE} AS cpu
COPY --from=build /cpu /opt/tensord
# A new volume takes the owner of the image's folder.
COPY --from=build --chown=65532:65532 /state /var/lib/tensord
VOLUME /var/lib/tensord
# OpenBLAS would start a thread for each of the host's cores, and the server uses none of them.
ENV PATH=/opt/tensord/bin:$PATH \
    TENSORD_LISTEN=0.0.0.0:50051 \
    TENSORD_METRICS_LISTEN=0.0.0.0:9464 \
    TENSORD_STATE_DIR=/var/lib/tensord \
    OPENBLAS_NUM_THREADS=1
USER 65532:65532
# The second is for REST, once TENSORD_HTTP_LISTEN is 0.0.0.0:8000.
EXPOSE 50051 8000 9464
# Over HTTP, so that it needs no certificate. Preloading may take minutes.
HEALTHCHECK --interval=10s --timeout=6s --start-period=10m \
    CMD ["tensorctl", "health", "--healthz", "127.0.0.1:9464"]
ENTRYPOINT ["tensord"]

FROM cpu AS cuda
COPY --from=cuda-libraries /cuda /opt/tensord
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
