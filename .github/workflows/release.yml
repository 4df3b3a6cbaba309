name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      matrix:
        machine: [ubuntu-24.04, ubuntu-24.04-arm]
        python: ["3.11", "3.12", "3.13"]
    runs-on: ${{ matrix.machine }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make wheel PYTHON=python
      - name: Try it with no compiler
        run: |
          sudo apt-get update -q
          sudo apt-get install -qy glslang-tools libvulkan1 mesa-vulkan-drivers
          python -m venv "$RUNNER_TEMP/user"
          "$RUNNER_TEMP/user/bin/pip" install dist/*.whl
          "$RUNNER_TEMP/user/bin/python" tests/manual/new_user.py vulkan
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.machine }}-${{ matrix.python }}
          path: dist

  release:
    if: github.ref_type == 'tag'
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
      - name: Attach the wheels and one source distribution
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          # The file is missing if the tag is not the package's version.
          source="ubuntu-24.04-3.11/tvmfront-${GITHUB_REF_NAME#v}.tar.gz"
          gh release create "$GITHUB_REF_NAME" --generate-notes "$source" ./*/*.whl
