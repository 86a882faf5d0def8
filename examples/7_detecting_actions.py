"""
Detecting actions in a live stream
==================================

A camera gives frames, not clips. `ActionClassifier` learns from clips, and then finds those
actions in a stream that also holds rests, frames with nobody in them and an action that it never
learnt. These sequences are generated, so the result says nothing about recorded ones.
"""

import matplotlib.pyplot as plt
import numpy as np

from tenskern import plot
from tenskern.datasets import make_actions
from tenskern.learn import ActionClassifier

clips = make_actions(n_subjects=5, n_repeats=1, frames=(24, 36), noise=0.01)
names = np.array([clips.class_names[label] for label in clips.labels])
learnt = np.flatnonzero(names != "bow")
model = ActionClassifier(clips.layout)
model.fit([clips.sequences[i] for i in learnt], names[learnt], groups=clips.subjects[learnt])

# %%
# A new person does each action once, rests after it, and then leaves the picture for a moment.

person = make_actions(n_subjects=1, n_repeats=1, frames=(24, 36), noise=0.01, seed=1)
frames, truth = [], []
for clip, label in zip(person.sequences, person.labels, strict=True):
    truth.append((len(frames), len(frames) + len(clip), person.class_names[label]))
    frames += [*clip, *[clip[-1]] * 15, *[None] * 10]

# %%
# The stream returns each segment soon after it ends. `ActionClassifier.detect` gives the same
# segments for a whole recording.

stream, segments = model.stream(), []
for number, frame in enumerate(frames):
    for segment in stream.push(frame):
        print(f"frame {number}: {segment.label}, in frames {segment.start} to {segment.stop}")
        segments.append(segment)
segments += stream.close()

plot.timeline(segments, truth, n_frames=len(frames), fps=30).set_title("the bow was never learnt")
plt.show()
