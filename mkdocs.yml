site_name: fieldsight
strict: true
use_directory_urls: false # so that the built pages open from a disk
validation:
  anchors: warn
  omitted_files: warn
exclude_docs: "*.py"
hooks: [docs/commands.py]
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another site
  titles_only: true
extra_css: [tables.css]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_source: false
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            separate_signature: true
nav:
  - A first result: index.md
  - Installing: install.md
  - Guides:
      - guides/inspection.md
      - guides/rare-defects.md
      - guides/judging.md
      - guides/deployment.md
  - Methods and limits:
      - data.md
      - audit.md
      - models.md
      - detection.md
      - training.md
      - evaluation.md
      - robustness.md
      - devices.md
      - field.md
      - scale.md
  - Reference:
      - commands.md
      - python.md
      - architecture.md
      - benchmarks.md
