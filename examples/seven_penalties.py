"""The seven built-in penalties side by side, each as P = g - h.

The last two couple their entries, so they are drawn along the line w = (t, 1).
"""

import cvxpy as cp
import matplotlib.pyplot as plt

import dcmodel as dc
from dcmodel import plot

t = cp.Variable(name="t")
w = cp.hstack([t, 1])
penalties = {
    "scad(t, lam=1)": dc.scad(t, lam=1),
    "mcp(t, lam=1)": dc.mcp(t, lam=1),
    "capped_l1(t, a=1)": dc.capped_l1(t, a=1),
    "transformed_l1(t, a=2)": dc.transformed_l1(t, a=2),
    "log_penalty(t, lam=1, eps=1)": dc.log_penalty(t, lam=1, eps=1),
    "l1_minus_l2((t, 1))": dc.l1_minus_l2(w),
    "k_sparsity((t, 1), k=1)": dc.k_sparsity(w, k=1),
}

figure, axes = plt.subplots(2, 4, figsize=(11, 5), sharey=True, layout="constrained")
for (title, penalty), ax in zip(penalties.items(), axes.flat, strict=False):
    plot.penalty(penalty, (-5, 5), ax=ax).set_title(title, fontsize="medium")
    ax.get_legend().remove()
axes[0, 0].set_ylim(-0.2, 5)
axes[1, 3].legend(*axes[0, 0].get_legend_handles_labels(), loc="center")
axes[1, 3].axis("off")
plt.show()
