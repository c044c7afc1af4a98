# An orchestration: applies saltgate.upgrade to a fleet in batches, and stops at the first roll-back.

{#- The master's own pillar may have a key saltgate, which must not override its minions'. #}
{%- set settings = salt['pillar.get']('rollout', {}) %}

saltgate-rollout:
  salt.state:
    - tgt: {{ settings.get('target', '*') | json }}
    - tgt_type: compound
    - sls: [saltgate.upgrade]
    - pillar: {{ {'saltgate': settings} | json }}
    - batch: {{ settings.get('batch', '10%') | string | json }}
    - failhard: True
    # A minion cannot say that it is still at work while a bad program is on trial.
    - timeout: {{ settings.get('timeout', 300) | int }}
