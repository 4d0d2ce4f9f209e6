repos:
  - repo: local
    hooks:
      - id: test
        name: lint, types and tests
        entry: ./scripts/test
        language: script
        pass_filenames: false
        files: ^(src|tests|configs|scripts|pyproject\.toml|README\.md)
