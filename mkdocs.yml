site_name: imgpca
site_description: Denoise and compress images with principal component analysis
use_directory_urls: false  # so that the pages also open from a disk
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
hooks: [tools/site_hooks.py]
watch: [README.md, CONTRIBUTING.md, CHANGELOG.md, imgpca]

theme:
  name: material
  font: false  # the pages load nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
            extensions: [tools/site_docstrings.py]
            filters: ["!^_"]
            inherited_members: true
            line_length: 1000
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_overloads: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Jobs:
      - denoising.md
      - noise.md
      - compression.md
      - pca.md
  - Your data:
      - photos.md
      - stacks.md
      - mri.md
      - measuring.md
      - instruments.md
      - archives.md
      - pipelines.md
  - Look-up:
      - commands.md
      - reports.md
      - files.md
      - metadata.md
      - scaling.md
      - benchmarks.md
  - Python reference:
      - Overview: reference/index.md
      - reference/denoising.md
      - reference/compression.md
      - reference/pca.md
      - reference/measuring.md
      - reference/files.md
      - reference/plots.md
      - reference/errors.md
  - The project:
      - contributing.md
      - architecture.md
      - format.md
      - format-streams.md
      - format-metadata.md
      - changelog.md
      - notebooks.md
      - samples.md
      - Licence: licence.md
