"""A pretrained language model says the same on the NPU as on the CPU."""

import pytest
import torch

import ferrule as fr

NAME, TOKENS = "distilbert/distilgpt2", 6


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_greedy_tokens_are_the_cpus(mode, npu, compiled):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(NAME).eval()
    prompt = AutoTokenizer.from_pretrained(NAME)("The capital of France is", return_tensors="pt")
    settings = {"max_new_tokens": TOKENS, "do_sample": False, "pad_token_id": 50256}
    expected = model.generate(**prompt, **settings)

    if mode == "eager":
        model, prompt = model.to(npu), prompt.to(npu)
        assert model.lm_head.weight is model.transformer.wte.weight
    else:
        model.forward = compiled(model.forward)
    with fr.profile() as profile:
        actual = model.generate(**prompt, **settings)
    assert torch.equal(actual.cpu(), expected)
    assert expected.shape[1] == prompt["input_ids"].shape[1] + TOKENS

    products = [x for x in profile.records if "matmul" in x.op or x.route == "engine"]
    assert {record.device for record in products} == {"custom:npu:0"}
    assert len(products) >= TOKENS * model.config.n_layer * 4
    assert not profile.fallbacks
