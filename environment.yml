# From this folder: conda env create -f environment.yml
name: scalekc
channels:
  - conda-forge
dependencies:
  - python>=3.11
  - dask-core
  - distributed
  - matplotlib-base
  - numpy
  - pandas
  - pyarrow
  - scikit-learn
  - scipy
  - xarray
  - zarr>=3.1.6
  - pip
  - pip:
      - .[plot,cluster]
