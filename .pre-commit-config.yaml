# The hooks run the tools of the `lint` extra, so they agree with CI.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix
        language: system
        types_or: [python, jupyter]
      - id: ruff-format
        name: ruff format
        entry: ruff format
        language: system
        types_or: [python, jupyter]
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^src/
        pass_filenames: false
      - id: lint-imports
        name: import layers
        entry: lint-imports
        language: system
        files: ^src/
        pass_filenames: false
      - id: no-notebook-outputs
        name: notebooks have no outputs
        entry: '"output_type":'
        language: pygrep
        types: [jupyter]
