# Serves a fitted model. docs/guides/deployment.md says how to run it.
FROM python:3.13-slim

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/requirements.lock /source \
    && useradd --create-home --uid 1000 fieldsight \
    && install --directory --owner fieldsight /project

USER fieldsight
WORKDIR /project
VOLUME /project
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["fieldsight", "serve", "--host", "0.0.0.0", "--project", "/project"]
