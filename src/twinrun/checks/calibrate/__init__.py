"""From several launches of one job to a contract that its reruns meet."""
