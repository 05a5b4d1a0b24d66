-- The latents whose ablation changes the model's answer most, summed over all prompts.
-- The store's own col_cfg.yaml turns `ablation_effect` into a map from latent to tensor.
CREATE EXTERNAL TABLE store STORED AS TENSORS LOCATION 'tests/data/gpt2';

SELECT effect.hook AS hook, effect.latent AS latent, tensor_sum_agg(effect.value, 'prompt') AS total_effect
FROM (SELECT unnest(per_latent_rows(ablation_effect)) AS effect FROM store)
GROUP BY 1, 2
ORDER BY abs(total_effect) DESC
LIMIT 10;
