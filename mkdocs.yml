site_name: jax_sparsered

theme:
  name: readthedocs
extra_css: [site/style.css]

hooks: [docs/site/pages.py]
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: /examples/
watch: [README.md, CHANGELOG.md, examples, jax_sparsered]

# With --strict, a page that is left out below or a broken link fails the build.
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Quick start: index.md
  - install.md
  - migrating.md
  - Guide:
      - guide.md
      - reductions.md
      - attention.md
      - blocks.md
      - relations.md
      - layers.md
      - batches.md
      - plans.md
      - sharding.md
      - storing.md
      - examples.md
  - Reference:
      - api.md
      - api-nn.md
      - contract.md
      - performance.md
      - cuda-headers.md
      - architecture.md
      - CHANGELOG.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/site/constructors.py]
            filters: ["!^_", "!^tree_", "^__(call|matmul|rmatmul|mul|truediv|neg|version)__$"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            show_if_no_docstring: true
            show_attribute_values: false
            show_bases: false
            show_source: false
            show_root_toc_entry: false
            docstring_section_style: list
