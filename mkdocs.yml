site_name: onceper
site_description: Scheduled work for Python that happens once.
strict: true
use_directory_urls: false  # so that site/index.html opens from disk
exclude_docs: "*.py"
hooks: [docs/hooks.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the default fonts come from a CDN
  features: [content.code.copy, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - attr_list
  - mkdocs-click
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 4}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            group_by_category: false
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_if_no_docstring: true
            show_labels: false
            show_overloads: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Overview: index.md
  - tutorial.md
  - coming-from.md
  - Guides:
      - jobs.md
      - crons.md
      - deliveries.md
      - fan-outs.md
      - deploys.md
      - rules.md
      - schedules.md
      - testing.md
      - development.md
  - Integrations:
      - fastapi.md
      - flask.md
      - django.md
      - sqlalchemy.md
      - crontab.md
  - In production:
      - deployment.md
      - runbook.md
      - operations.md
      - dashboard.md
      - monitoring.md
  - Reference:
      - guarantees.md
      - failures.md
      - performance.md
      - commands.md
      - api.md
      - http-api.md
      - architecture.md
