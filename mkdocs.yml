# The manual as a site. `mkdocs serve` shows it, and `nox -s docs` builds it into site/.
site_name: tensorpack
strict: true
use_directory_urls: false  # So the site also opens from a folder, with no server.
hooks: [docs/hooks.py]
exclude_docs: |
  /*.py
  __pycache__/
watch: [README.md, SPEC.md, CHANGELOG.md, CONTRIBUTING.md, tensorpack]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: null
            extensions: [docs/fence_examples.py]
            filters: ["!^_", "^__init__$"]
            members_order: __all__
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Overview: README.md
  - Tutorials:
      - ONNX to MATLAB and back: tutorials/onnx-to-matlab.md
      - A training checkpoint: tutorials/checkpoint.md
      - An old Torch7 model: tutorials/torch7.md
      - terms.md
  - The command:
      - Commands: commands.md
      - Between frameworks: frameworks.md
      - Troubleshooting: troubleshooting.md
      - Torch7 networks: torch7-networks.md
  - Python:
      - Reading and writing: python.md
      - Checkpoints: checkpoints.md
      - Training runs: training.md
      - Distributed checkpoints: distributed.md
      - PyTorch models: torch.md
      - Datasets: datasets.md
      - URLs and file objects: remote.md
      - Dask: dask.md
      - API reference: api.md
  - Other languages:
      - MATLAB and Octave: matlab.md
      - MATLAB layers: matlab-layers.md
      - MATLAB nested values: matlab-values.md
      - Lua and Torch7: lua.md
      - C and C++: c.md
  - Source formats:
      - sources/onnx.md
      - sources/pytorch.md
      - sources/pt2.md
      - sources/safetensors.md
      - sources/numpy.md
      - sources/mat.md
      - sources/torch7.md
      - sources/keras.md
      - sources/tensorflow.md
      - sources/tflite.md
      - sources/tfjs.md
      - sources/flax.md
      - sources/hdf5.md
      - sources/gguf.md
      - sources/mxnet.md
      - sources/caffe.md
      - sources/pickle.md
  - The .tpk format:
      - Reliability: reliability.md
      - Compression: compression.md
      - Performance: performance.md
      - Specification: SPEC.md
  - Changelog: CHANGELOG.md
  - Development:
      - Contributing: CONTRIBUTING.md
      - Architecture: architecture.md
      - Testing: testing.md
