# The dependencies of pyproject.toml, for `mlflow run local`. A test keeps the two in step.
name: recil
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - click>=8.1
      - filelock>=3.13
      - fvcore>=0.1.5.post20221221
      - huggingface-hub>=1.3
      - jinja2>=3.1
      - markupsafe>=2
      - matplotlib>=3.8
      - mlflow>=3.7,<3.20
      - numpy>=2
      - nvidia-ml-py>=12
      - onnx>=1.17
      - onnxruntime>=1.20
      - pandas>=2.2.2
      - pillow>=11.1
      - pillow-heif>=1
      - psutil>=6
      - pydantic>=2.9
      - pyyaml>=6
      - requests>=2.32.3
      - rich>=13
      - safetensors>=0.4
      - scikit-learn>=1.4
      - scipy>=1.15
      - threadpoolctl>=3.1
      - timm>=1.0.26
      - torch>=2.9,<2.17
      - transformers>=5
      - trustme>=1.2
