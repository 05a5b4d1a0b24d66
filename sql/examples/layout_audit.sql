-- Audits a store against what its readers assume: for each assumption, how many rows break it, and one reason.
-- A name such as `n` must have one size wherever a spec uses it.
CREATE EXTERNAL TABLE store STORED AS TENSORS LOCATION 'tests/data/gpt2';

WITH checks AS (
  SELECT unnest(field_rows({
    logits_cover_tokens: tensor_mismatch({logits: logits, tokens: tokens},
      '{logits: float32[n, length, 256], tokens: int64[n, length]}'),
    one_label_a_prompt: tensor_mismatch({tokens: tokens, labels: labels, correct: correct},
      '{tokens: [n, ?], labels: int64[n], correct: bool[n]}'),
    -- Whether the fields share one batch shape before these intrinsic shapes.
    one_batch_shape: tensor_layout({labels: labels, acts: mlp_acts['blocks.1.mlp.hook_post']},
      '{labels: [], acts: [128]}')['mismatch_reason'],
    -- This one is wrong on purpose: prompts differ in length.
    sixteen_tokens: tensor_mismatch(tokens, '[4, 16]')
  })) AS result
  FROM store
)
SELECT result.name AS assumption, count(*) AS checked, count(result.value) AS failed, min(result.value) AS reason
FROM checks
GROUP BY 1
ORDER BY 1;
