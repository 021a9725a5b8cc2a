website:
  sidebar:
    contents:
      - index.ipynb
      - section: Tutorials
        contents:
          - tutorials/first_classifier.ipynb
          - tutorials/seeing_sound.ipynb
          - tutorials/composites.ipynb
          - tutorials/fine_tuning.ipynb
          - tutorials/leaks.ipynb
          - tutorials/baselines.ipynb
          - tutorials/small_networks.ipynb
          - tutorials/own_recordings.ipynb
          - tutorials/finding_events.ipynb
      - section: Guide
        contents:
          - guide/python.ipynb
          - guide/command_line.ipynb
          - guide/events.ipynb
          - guide/monitor.ipynb
          - guide/papers.ipynb
          - guide/widgets.ipynb
          - guide/colab_and_kaggle.ipynb
          - guide/files.ipynb
          - guide/methods.ipynb
          - guide/results.ipynb
          - guide/speed.ipynb
      - section: API
        contents:
          - section: core
            contents: api/core/*
          - section: audio
            contents: api/audio/*
          - section: features
            contents: api/features/*
          - section: images
            contents: api/images/*
          - section: tables
            contents: api/tables/*
          - section: tasks
            contents: api/tasks/*
          - section: data
            contents: api/data/*
          - section: splits
            contents: api/splits/*
          - section: datasets
            contents: api/datasets/*
          - section: models
            contents: api/models/*
          - section: ensemble
            contents: api/ensemble/*
          - section: detection
            contents: api/detection/*
          - section: training
            contents: api/training/*
          - section: inference
            contents: api/inference/*
          - section: exporting
            contents: api/exporting/*
          - section: recipes
            contents: api/recipes/*
          - section: evaluation
            contents: api/evaluation/*
          - section: papers
            contents: api/papers/*
          - section: widgets
            contents: api/widgets/*
          - api/cli.ipynb
          - api/cli_options.ipynb
          - api/demo.ipynb
          - api/all.ipynb
