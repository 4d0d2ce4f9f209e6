name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      LITMLP_TEST_DATA: /tmp/litmlp-data
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
          cache: pip
      - name: Download the public data
        run: |
          ./scripts/run download --recipe titanic --data.data_dir "$LITMLP_TEST_DATA"
          ./scripts/run download --recipe diabetes --data.data_dir "$LITMLP_TEST_DATA"
      - run: bash .ci/run
