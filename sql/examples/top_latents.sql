-- The ten latents whose ablation matters most, with how strongly and how often each fires on the correct prompts.
CREATE EXTERNAL TABLE store STORED AS TENSORS LOCATION 'tests/data/gpt2';

WITH effects AS (
  SELECT effect.hook AS hook, effect.latent AS latent, tensor_sum_agg(effect.value, 'prompt') AS total_effect
  FROM (SELECT unnest(per_latent_rows(ablation_effect)) AS effect FROM store)
  GROUP BY 1, 2
), activity AS (
  SELECT acts.name AS hook, tensor_mean_agg(acts.value) AS means, tensor_sum_agg(acts.value > 0) AS counts
  FROM (SELECT unnest(field_rows(mlp_acts)) AS acts FROM unbatch(store, 'prompt') WHERE correct)
  GROUP BY 1
)
SELECT hook, latent, total_effect,
  tensor_select(means, 'latent', latent) AS mean_activation, tensor_select(counts, 'latent', latent) AS firing_count
FROM effects JOIN activity USING (hook)
ORDER BY abs(total_effect) DESC
LIMIT 10;
