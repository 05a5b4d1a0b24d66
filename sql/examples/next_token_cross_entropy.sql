-- The language-model loss: the logits at each position against the token at the next.
-- Prompts are padded on the left with token 0, and a mask leaves those positions out.
CREATE EXTERNAL TABLE store STORED AS TENSORS LOCATION 'tests/data/gpt2';

WITH losses AS (
  SELECT
    tensor_cross_entropy(tensor_slice(logits, 'pos', 0, -1), 'vocab', tensor_slice(tokens, 'pos', 1)) AS loss,
    tensor_slice(tokens, 'pos', 0, -1) > 0 AS kept
  FROM store
)
SELECT sum(tensor_sum(kept)) AS count, sum(tensor_sum(loss, NULL, kept)) / sum(tensor_sum(kept)) AS mean FROM losses;
