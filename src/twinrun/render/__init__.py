"""Report to text, Markdown, HTML, JUnit or the classic layouts."""
