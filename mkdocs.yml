site_name: neurologic
theme:
  name: readthedocs
extra_css: [tables.css]
strict: true
validation:
  links:
    anchors: warn
  nav:
    omitted_files: warn
nav:
  - Getting started: index.md
  - Guides by input:
      - tables.md
      - texts.md
      - masking.md
      - images.md
      - concepts.md
      - models.md
      - targets.md
  - Guides by task:
      - audit.md
      - report.md
      - repair.md
      - deploying.md
      - feature-functions.md
      - choosing.md
      - scaling.md
  - Reference:
      - reference.md
      - saving.md
      - privacy.md
      - limits.md
      - departures.md
      - architecture.md
  - Benchmarks:
      - benchmarks/explain.md
      - benchmarks/tables.md
      - benchmarks/tweeteval.md
      - benchmarks/concepts.md
      - benchmarks/regions.md
      - benchmarks/shortcuts.md
      - benchmarks/repair.md
      - benchmarks/certify.md
      - benchmarks/feature-functions.md
      - benchmarks/speed.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            filters:
              - "!^_"
              # What steps tell the audits and the report. It is no promise to users.
              - "!^(baselines|column_summary|estimates|familiar_conditions|fit_summary|fitted_predicates)$"
              - "!^(groundings_under|has_described_columns|illustrations|leading_words|meanings|prepare)$"
              - "!^(reference_labels|report_section|rule_input|stages)$"
              - "!^(set_predicates|top_word_rows|used_units)$"
