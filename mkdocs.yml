site_name: dcmodel
site_description: Difference-of-convex learning in cvxpy, with stationarity certificates
theme:
  name: readthedocs
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            members_order: source
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - Overview: index.md
  - tutorial.md
  - Modelling:
      - penalties.md
      - new-penalty.md
      - constrained.md
      - estimators.md
      - eigen.md
      - parallel.md
      - migrating.md
  - Understanding:
      - certificates.md
      - guarantees.md
      - teaching.md
      - method.md
  - Reference:
      - limits.md
      - benchmarks.md
      - api.md
      - contributing.md
      - changelog.md
