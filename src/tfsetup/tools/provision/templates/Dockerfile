# Written by tfsetup @@version@@. The build needs BuildKit (Docker 23 or later) or Buildah 1.33, and no GPU.
#   docker build -t tensorflow - < THIS_FILE
#   docker run --rm @@gpu_option@@tensorflow tfsetup verify
FROM @@base_image@@
USER root

COPY <<'TFSETUP_SCRIPT' /opt/tfsetup/provision.sh
@@script@@
TFSETUP_SCRIPT
RUN @@secrets@@sh /opt/tfsetup/provision.sh image && rm -rf /var/lib/apt/lists/* /var/cache/apt/* /var/cache/dnf

ENV VIRTUAL_ENV=@@venv@@
ENV PATH="$VIRTUAL_ENV/bin:$PATH"
@@gpu_variables@@USER @@user@@
CMD ["tfsetup", "verify"]
