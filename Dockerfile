FROM python:3.11-slim

# git keeps the clones that diffs are read from.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /src/
COPY mappings /src/mappings
COPY indexer /src/indexer
RUN pip install --no-cache-dir /src \
    && useradd --create-home --home-dir /data prdup

USER prdup
WORKDIR /data
ENV PRDUP_STORE=/data/store XDG_CACHE_HOME=/data/cache
VOLUME /data

EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
ENTRYPOINT ["prdup"]
CMD ["serve", "--host", "0.0.0.0"]
