name: Bug report
description: A wrong finding, a fault that graphreel missed, or a crash
body:
  - type: textarea
    id: what
    attributes:
      label: What happened
      description: The command, its output, and what you expected instead.
    validations:
      required: true
  - type: textarea
    id: trace
    attributes:
      label: A trace
      description: |
        Make a copy without your source text, command line and memory contents:

        ```sh
        graphreel trim run.reel --share -o bug.reel
        zip bug.zip bug.reel
        ```

        Add `--finding CODE` to keep only one finding. Read the list of what remains, which `trim`
        prints, and then attach `bug.zip` here.
  - type: textarea
    id: doctor
    attributes:
      label: Your machine
      description: The output of `graphreel --version` and `graphreel doctor`.
      render: text
