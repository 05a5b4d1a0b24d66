-- Parts of the first row, as the store's col_cfg.yaml formats them. LIMIT follows the stored order.
-- Tensor indices start at 0, but those of SQL's own lists start at 1.
SELECT
    tokens,
    prompts,
    -- logits[2, 5, 0:4]
    tensor_slice(tensor_select(tensor_select(logits, 'prompt', 2), 'pos', 5), 'vocab', 0, 4) AS logits,
    alive_latents['blocks.3.mlp.hook_post'] AS alive_latents,
    -- The first entry of the map from latent to tensor, which is that of the lowest latent.
    map_keys(ablation_effect['blocks.3.mlp.hook_post'])[1] AS latent,
    map_values(ablation_effect['blocks.3.mlp.hook_post'])[1] AS ablation_effect
FROM read_tensors('tests/data/gpt2')
LIMIT 1;
