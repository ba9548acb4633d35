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
  - How to:
      - Write the work:
          - how-to/work/jobs.md
          - how-to/work/crons.md
          - how-to/work/deliveries.md
          - how-to/work/webhooks.md
          - how-to/work/email.md
          - how-to/work/charges.md
          - how-to/work/fan-outs.md
          - how-to/work/local-time.md
          - how-to/work/rules.md
          - how-to/work/transactions.md
          - how-to/work/services.md
          - how-to/work/concurrency-and-rate.md
          - how-to/work/results.md
          - how-to/work/timing.md
          - how-to/work/around.md
          - how-to/work/isolate.md
          - how-to/work/cron-locks.md
          - how-to/work/events.md
          - how-to/work/testing.md
          - how-to/work/development.md
      - Fit it into your stack:
          - how-to/frameworks/fastapi.md
          - how-to/frameworks/flask.md
          - how-to/frameworks/django.md
          - how-to/frameworks/sqlalchemy.md
          - how-to/frameworks/crontab.md
      - Run it in production:
          - how-to/production/runbook.md
          - how-to/production/deployment.md
          - how-to/production/database.md
          - how-to/production/failover.md
          - how-to/production/drain.md
          - how-to/production/dashboard.md
          - how-to/production/monitoring.md
          - how-to/production/trouble-hooks.md
          - how-to/production/sentry.md
          - how-to/production/pauses.md
          - how-to/production/replay.md
          - how-to/production/dry-run.md
          - how-to/production/rollback.md
          - how-to/production/deploys.md
          - how-to/production/payload-versions.md
          - how-to/production/pruning.md
          - how-to/production/migrations.md
          - how-to/production/several-apps.md
  - Explanation:
      - explanation/doubt.md
      - explanation/guarantees.md
      - explanation/failures.md
      - explanation/fairness.md
      - explanation/workers.md
      - explanation/coming-from.md
      - explanation/performance.md
      - explanation/architecture.md
      - explanation/one-job.md
  - Reference:
      - reference/glossary.md
      - reference/job-options.md
      - reference/payloads.md
      - reference/schedules.md
      - reference/status.md
      - reference/limits.md
      - reference/logs.md
      - reference/metrics.md
      - reference/commands.md
      - reference/api.md
      - reference/http-api.md
