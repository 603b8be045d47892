name: Energy budget
description: Fail a pull request that makes a neural network too costly for its device
inputs:
  config:
    description: The file of budgets. By default, the nearest pyproject.toml.
    default: ""
  working-directory:
    description: Where to run the check
    default: "."
  extras:
    description: Libraries to install, separated by commas, from torchvision, timm, hf, gguf and ethos-u
    default: ""
  junit:
    description: A file to write JUnit XML to
    default: ""
  torch-index:
    description: Where to find the CPU build of torch, if a model needs it. Empty for pip's usual build.
    default: https://download.pytorch.org/whl/cpu
outputs:
  command:
    description: The path of energy-profile, for later steps
    value: ${{ steps.install.outputs.command }}
runs:
  using: composite
  steps:
    # Inputs reach the shell through the environment, so that they stay text.
    - name: Install energy-profiler
      id: install
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        CONFIG: ${{ inputs.config }}
        EXTRAS: ${{ inputs.extras }}
        TORCH_INDEX: ${{ inputs.torch-index }}
      run: python "$GITHUB_ACTION_PATH/.github/action/install.py"
    - name: Check the budgets
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        COMMAND: ${{ steps.install.outputs.command }}
        CONFIG: ${{ inputs.config }}
        JUNIT: ${{ inputs.junit }}
      run: |
        options=(--summary "$GITHUB_STEP_SUMMARY")
        if [ -n "$CONFIG" ]; then options+=(--config "$CONFIG"); fi
        if [ -n "$JUNIT" ]; then options+=(--format junit -o "$JUNIT"); fi
        "$COMMAND" check "${options[@]}"
