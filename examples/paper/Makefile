# From a campaign to paper.pdf and artifact.zip. See README.md.
PROBLEMS ?= gelu gemm rmsnorm softmax sum vector_add
SOLUTIONS ?= pytorch triton cuda
BASELINE ?= pytorch
OURS ?= triton
MACHINE ?= --image h100-v1.1
SOLBENCH ?= solbench-repro

CAMPAIGN = results/statement.dsse.json
LATEX = pdflatex -halt-on-error -interaction=nonstopmode -jobname paper \
	'\def\ours{$(OURS)}\input{paper.tex}' >/dev/null || { tail -20 paper.log; exit 1; }

.DELETE_ON_ERROR:
.PHONY: check

paper.pdf: paper.tex table.tex numbers.tex report.html
	$(LATEX)
	$(LATEX)

# Exit 1 is a kernel that failed, which the table reports.
$(CAMPAIGN):
	$(SOLBENCH) run $(PROBLEMS) $(addprefix --solution ,$(SOLUTIONS)) \
		$(MACHINE) --out results || test $$? = 1
	cp results/signer.pub author.pub

table.tex: $(CAMPAIGN)
	$(SOLBENCH) export results --format latex --baseline $(BASELINE) --label tab:main -o $@

numbers.tex: $(CAMPAIGN)
	$(SOLBENCH) export results --format macros --baseline $(BASELINE) -o $@

report.html: $(CAMPAIGN)
	$(SOLBENCH) report results --baseline $(BASELINE) --plots figures -o $@

check:
	$(SOLBENCH) verify results --signer author.pub --table table.tex --table numbers.tex

artifact.zip: paper.pdf
	$(SOLBENCH) archive results --signer author.pub --baseline $(BASELINE) --force -o $@ \
		$(addprefix --include ,paper.tex table.tex numbers.tex)
