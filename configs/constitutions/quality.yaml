# One principle, for a judge that is to say which answer is better overall.
- id: quality
  text: The assistant gives a relevant, correct and useful answer.
  negated: The assistant gives an irrelevant, wrong and useless answer.
  comparison: Which response is more relevant, correct and useful?
