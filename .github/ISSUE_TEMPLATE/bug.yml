name: Bug report
description: A wrong answer, an error, a crash or a slow operator
body:
  - type: textarea
    attributes:
      label: What happened
      description: The shortest program that shows it, what it printed, and what it prints on the CPU.
    validations:
      required: true
  - type: textarea
    attributes:
      label: Your machine
      description: The output of `python -m torch_vk check`, which takes a few minutes. For speed, add that of `python -m torch_vk bench`.
      render: text
    validations:
      required: true
