from tvmfront.scheduling.schedule import Schedule
def default(o,t=None): return Schedule(o)
