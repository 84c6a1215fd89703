site_name: afterwit
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/

nav:  # A new page takes one line here. Until it has one, it is listed under More.
  - Home: index.md
  - Using afterwit:
      - usage.md
      - own-env.md
      - real-robot.md
      - jax-envs.md
      - settings.md
      - networks.md
      - demonstrations.md
      - teleoperation.md
      - meta-world.md
      - games.md
      - long-runs.md
      - results.md
      - study.md
      - cluster.md
      - play-and-export.md
      - from-baselines.md
      - from-stable-baselines3.md
  - Algorithms:
      - algorithms/her.md
      - recipe.md
      - algorithms/ddpg.md
      - algorithms/sac.md
      - algorithms/dqn.md
      - on-policy.md
      - algorithms/ppo.md
      - algorithms/a2c.md
      - algorithms/trpo.md
      - algorithms/acktr.md
      - algorithms/acer.md
      - algorithms/gail.md
      - algorithms/bc.md
      - algorithms/iql.md
      - add-an-algorithm.md
  - Reference:
      - api.md
      - run-folder.md
      - performance.md
      - changelog.md
  - Development:
      - architecture.md
      - contributing.md

validation:
  anchors: warn
  unrecognized_links: warn

theme:
  name: readthedocs
  highlightjs: false  # Pygments colours the code instead, with nothing to download.

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
            members_order: source
