"""The classifiers. Each is a class in a file of its own, made of `stages` for training and `classify` for scoring."""

from bovwdist.artifacts.classifier import Classifier
from bovwdist.classifiers.knn import Knn
from bovwdist.classifiers.svm import Svm
from bovwdist.kinds import Registry

CLASSIFIERS = Registry("classifier", "bovwdist.classifiers", Classifier, [Svm, Knn])
