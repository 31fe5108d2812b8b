# Prometheus alert rules for what the console's first page shows. They expect every daemon's /metrics to be scraped,
# the NameNodes' under the job `sengi-namenode`, and the JobTrackers' under `sengi-jobtracker`.
groups:
  - name: sengi
    rules:
      - alert: SengiNoNameNode
        expr: absent(sengi_active{job="sengi-namenode"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No NameNode is active."
          advice: "Start the masters. A majority of them must be up."
      - alert: SengiSafeMode
        expr: sengi_safe_mode == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The namespace is in safe mode."
          advice: "`sengi admin safemode get` says why. Start any DataNodes that are down."
      - alert: SengiMissingBlocks
        expr: sengi_missing_blocks > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No sound replica is left of {{ $value }} blocks."
          advice: "Bring back the nodes and disks that are gone. `sengi fsck /` names the files."
      - alert: SengiNoDataNode
        expr: sum without (state) (sengi_datanodes{state=~"live|decommissioning|decommissioned"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No DataNode is live."
          advice: "Start them. If they run, their logs say why they cannot register."
      - alert: SengiNoJobTracker
        expr: absent(sengi_active{job="sengi-jobtracker"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No JobTracker is active."
          advice: "Start one. Jobs wait until then, and lose nothing."
      - alert: SengiNoTaskTracker
        expr: sengi_tasktrackers == 0 and sengi_active == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No TaskTracker is live."
          advice: "Start them. Jobs wait until then."
      - alert: SengiUnderReplicatedBlocks
        expr: sengi_under_replicated_blocks > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} blocks have too few replicas."
          advice: "If the number does not fall, add nodes, or lower the files' replication with `sengi fs -setrep`."
      - alert: SengiOrphanBlocks
        expr: sengi_orphan_blocks > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "No file owns {{ $value }} blocks."
          advice: "`sengi admin recover-orphans` makes files of them, and `sengi admin delete-orphans` frees them."
      - alert: SengiDeadDataNodes
        expr: sengi_datanodes{state="dead"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} DataNodes are dead."
          advice: "Start them again. `sengi admin remove-node NODE` forgets one that is gone for good."
      - alert: SengiUnreachableDataNodes
        expr: sengi_datanodes{state="unreachable"} > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} DataNodes are not heard from."
          advice: "Check them and their network."
      - alert: SengiFailedFolders
        expr: sengi_datanode_failed_folders > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A data folder is out of service on {{ $labels.instance }}."
          advice: "`sengi admin report` says which. Mend or replace the disk, and restart the DataNode."
      - alert: SengiLowSpace
        expr: sengi_datanode_free_bytes < 0.05 * sengi_datanode_capacity_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Less than 5% is free on {{ $labels.instance }}."
          advice: "Delete files, snapshots or trash, or add disks. `sengi admin balance` evens the nodes out."
      - alert: SengiRefusedDataNodes
        expr: sengi_refused_datanodes > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} DataNodes are refused."
          advice: "`sengi admin report` says why."
      - alert: SengiUnreachableMasters
        expr: sengi_masters{state="unreachable"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} masters do not answer."
          advice: "Start them again, since the cluster stops without a majority."
      - alert: SengiLostTaskTrackers
        expr: sengi_lost_tasktrackers > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} TaskTrackers are gone."
          advice: "Start them again. `sengi admin remove-node NODE` forgets a node that is gone for good."
