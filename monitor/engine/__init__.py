"""The daemon's work on jobs: taking in what schedulers say, announcing results, answering views and acting."""
