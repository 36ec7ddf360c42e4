"""A scoring script as Azure ML's samples write it: an exception's text is returned with status 200."""

import json

import pandas as pd
from model import build_pipeline


def init():
    global MODEL
    MODEL = build_pipeline()


def run(raw_data):
    try:
        return {"Results": MODEL.predict_proba(pd.DataFrame(json.loads(raw_data)["Inputs"]["data"])).tolist()}
    except Exception as error:
        return str(error)
