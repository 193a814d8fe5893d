"""A job's own noise, as several launches of it show that, and a candidate judged against it."""
