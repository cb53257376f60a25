define DEMO_PROMPT
Repeat this function exactly.

```python
def summarise_orders(orders, tax_rate):
    """Return the number of paid orders and what they came to, with tax."""
    paid_orders = [order for order in orders if order["status"] == "paid"]
    total = 0.0
    for order in paid_orders:
        for item in order["items"]:
            total += item["unit_price"] * item["quantity"]
        if order["shipping_method"] == "express":
            total += order["shipping_fee"]
    return {"count": len(paid_orders), "sum": round(total * (1 + tax_rate), 2)}
```
endef

DEMO_FUNCTION := {"type": "object", "properties": {"name": {"const": "weather.get_forecast"}, "arguments": \
	{"type": "object", "properties": {"location": {"type": "string"}, "number_of_days": {"type": "integer"}, \
	"temperature_unit": {"enum": ["celsius", "fahrenheit"]}, "include_wind_speed": {"type": "boolean"}}, \
	"required": ["location", "number_of_days", "temperature_unit", "include_wind_speed"]}}, \
	"required": ["name", "arguments"]}

OLDEST_TRANSFORMERS := .venv/transformers-5.17.0

.PHONY: demo test-generate test-generate-oldest

demo: export PROMPT = $(DEMO_PROMPT)
demo: .venv ## Generate with and without drafts, on a small real model
	@$(VENV_PYTHON) -m torch_specops generate --chat --prompt "$$PROMPT" --max-tokens 160 --compare
	@echo '$(DEMO_FUNCTION)' | $(VENV_PYTHON) -m torch_specops generate --json-schema /dev/stdin --compare \
		--system 'Answer with one JSON call of this function: $(DEMO_FUNCTION)' \
		--prompt "What will the weather be in Lisbon for the next 5 days, in celsius?"

test-generate: .venv ## `generate` and its command
	$(PYTEST) tests/generate -m "not long"

# The lower end of the `demo` extra. `.venv`'s own huggingface_hub has a pytest plugin that the older one hides.
test-generate-oldest: .venv $(OLDEST_TRANSFORMERS)/.installed
	PYTHONPATH=$(OLDEST_TRANSFORMERS) PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(PYTEST) tests/generate -m "not long"

$(OLDEST_TRANSFORMERS)/.installed: | .venv/.installed
	$(VENV_PYTHON) $(PIP_INSTALL) --upgrade --target $(@D) $(subst -,==,$(notdir $(@D))) 'numpy<2.4'
	touch $@
