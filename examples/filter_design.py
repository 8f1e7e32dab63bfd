"""A low-pass filter whose gain stays within 10% of 1, with the quietest stop band."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import dcmodel as dc

h, ceiling = cp.Variable(10), cp.Variable()


def gain(low, high):
    """|H(ω)| on a grid of frequencies, which are given as fractions of π."""
    angles = np.pi * np.outer(np.linspace(low, high, 30), range(h.size))
    return cp.norm(cp.vstack([np.cos(angles) @ h, np.sin(angles) @ h]), axis=0)


bands = [gain(0, 0.3) >= 0.9, gain(0, 0.5) <= 1.1, gain(0.5, 1) <= ceiling]
result = dc.Model(ceiling, 0, bands).solve()
decibels = 20 * np.log10(result.objective)
print(f"Stop band at {decibels:.1f} dB: {result.certificate.verdict}")

response = 20 * np.log10(np.abs(np.fft.rfft(result[h], 512)))
_, ax = plt.subplots(layout="constrained")
ax.plot(np.linspace(0, 1, len(response)), response)
limits = [*20 * np.log10([0.9, 1.1]), decibels]
ax.hlines(limits, [0, 0, 0.5], [0.3, 0.5, 1], color="C3", linestyle=":")
ax.set(xlabel="frequency / π", ylabel="gain, dB", ylim=(decibels - 20, 5))
plt.show()
