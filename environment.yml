# conda env create -f environment.yml, from the checkout. pyproject.toml lists the dependencies.
name: aerosolcast
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - .
