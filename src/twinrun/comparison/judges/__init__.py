"""The judges. Each gives one meaning to a difference."""
