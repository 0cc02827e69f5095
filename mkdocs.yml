# `make docs` builds this. The site keeps the repository's layout, so that links work in both.
site_name: priorflow
strict: true
use_directory_urls: false
hooks: [docs/hooks/pages.py]
watch: [README.md, packages]
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [packages/flows/src, packages/bayes/src, packages/priorflow/src]
          options:
            extensions: [docs/hooks/docstrings.py]
            docstring_options: {warnings: false}
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: README.md
  - Tutorials:
      - docs/tutorials/your-table.md
      - docs/tutorials/your-network.md
      - docs/tutorials/your-method.md
  - Tables:
      - The priorflow package: packages/priorflow/README.md
      - docs/estimators.md
      - docs/cli.md
      - docs/your-data.md
      - docs/business-tables.md
      - docs/forecasts.md
      - docs/decisions.md
      - docs/whole-rows.md
      - docs/model-files.md
  - Libraries:
      - The bayes package: packages/bayes/README.md
      - docs/bayes.md
      - docs/widedeep.md
      - The flows package: packages/flows/README.md
      - docs/flows.md
      - docs/inference.md
  - Experiments:
      - docs/pipeline.md
      - docs/studies.md
      - docs/scaling.md
      - data/README.md
  - Method and results:
      - docs/method.md
      - docs/results.md
      - docs/results/tables.md
      - docs/benchmarks.md
  - Reference:
      - reference/priorflow.md
      - reference/bayes.md
      - reference/flows.md
      - reference/commands.md
      - reference/params.md
  - Development:
      - CONTRIBUTING.md
      - docs/architecture.md
      - docs/extending.md
      - CHANGELOG.md
