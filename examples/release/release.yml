# Copy this to .github/workflows/, and set the three variables below. For each tag v*, it builds
# the project for Windows and Linux on one Linux runner, tries the setup on Windows, and publishes
# the release. Commit a lock file, so that each release uses the same GPU pack as the one before.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  # Replace URL with the git URL of ortbundle, and a tag or commit after an @.
  BUILDER: ortbundle[portable] @ git+URL
  # The name of the project, which is also that of its program here.
  APP: window
  # Arguments that make the program do real work and then exit.
  SMOKE: result.txt

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: astral-sh/setup-uv@v7
        with:
          # The wheels are gigabytes.
          enable-cache: false
      - run: uv tool install "$BUILDER"
      # With --hardlink, the libraries of both systems take about 7 GB of the runner's 14.
      - run: xvfb-run -a ortbundle build . --target linux --gpu-pack --hardlink --smoke="$SMOKE"
      - run: ortbundle build . --target windows --gpu-pack --hardlink
      - run: ortbundle pack "dist/$APP-linux" -o release
      - run: ortbundle pack "dist/$APP-linux" -o release --installer
      # If the project has the setting sign, install its tool and give these two steps its secrets.
      - run: ortbundle pack "dist/$APP-windows" -o release
      - run: ortbundle pack "dist/$APP-windows" -o release --installer
      - name: Check that the tag is the project's version
        run: ls "release/$APP-${GITHUB_REF_NAME#v}-setup.exe"
      - uses: actions/upload-artifact@v7
        with:
          name: release
          path: release/
          compression-level: 0
          retention-days: 1

  try-the-setup:
    needs: build
    runs-on: windows-2025
    timeout-minutes: 30
    env:
      FOLDER: C:\Tried App
    steps:
      - uses: astral-sh/setup-uv@v7
        with:
          enable-cache: false
          ignore-empty-workdir: true
      - run: uv tool install $env:BUILDER
      - uses: actions/download-artifact@v8
        with:
          name: release
          path: release
      - name: Install the latest release, or this one if it is the first
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          gh release download --pattern '*-setup.exe' --dir earlier
          $setup = Get-Item ($LASTEXITCODE ? 'release\*-setup.exe' : 'earlier\*-setup.exe')
          exit (Start-Process $setup "/S /D=$env:FOLDER" -Wait -PassThru).ExitCode
      - name: Run it
        run: exit (Start-Process "$env:FOLDER\$env:APP.exe" $env:SMOKE -Wait -PassThru).ExitCode
      - name: Upgrade it, and fetch the GPU pack
        env:
          # The runner has no GPU, so the app would not want a pack.
          ORTBUNDLE_GPU: force
        run: |
          $setup = Get-Item release\*-setup.exe
          exit (Start-Process $setup '/S /GpuPack' -Wait -PassThru).ExitCode
      - name: Run the new version
        run: exit (Start-Process "$env:FOLDER\$env:APP.exe" $env:SMOKE -Wait -PassThru).ExitCode
      # Leave this out if you host the packs in this release, since that is not published yet.
      - name: Check its files, and load the pack's libraries
        run: ortbundle verify $env:FOLDER --require load
      - name: Remove it
        run: |
          # The uninstaller goes on in a copy of itself, and -Wait waits for that too.
          Start-Process (Get-Item "$env:FOLDER\uninstall-*.exe") '/S /RemoveGpuPack' -Wait
          if (Test-Path $env:FOLDER) {
            Get-ChildItem -Recurse -Name $env:FOLDER
            throw 'The uninstaller has left these files.'
          }

  publish:
    needs: try-the-setup
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: release
          path: release
      - run: gh release create "$GITHUB_REF_NAME" release/* --generate-notes
