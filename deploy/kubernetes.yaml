# A secure cluster in the namespace `sengi`. docs/hosts.md says how to make its keys.
apiVersion: v1
kind: ConfigMap
metadata: {name: sengi}
data:
  sengi.toml: |
    sengi.masters = ["master-0.sengi.sengi.svc:8020", "master-1.sengi.sengi.svc:8020", "master-2.sengi.sengi.svc:8020"]
    sengi.bind = "0.0.0.0"
    sengi.security.keys = "/keys"
    sengi.log.json = true
---
apiVersion: v1
kind: Service
metadata: {name: sengi}
spec:
  clusterIP: None
  # Daemons have to find each other in order to become ready.
  publishNotReadyAddresses: true
  selector: {app: sengi}
  ports: [{name: namenode, port: 8020}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: master}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: sengi, role: master}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: master}
spec:
  serviceName: sengi
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: sengi, role: master}}
  template:
    metadata: {labels: {app: sengi, role: master}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: sengi}}}
      containers:
        - name: namenode
          image: sengi:0.1.1
          args: [namenode, --config=/config/sengi.toml, --dir=/data/namenode, --port=8020, "--advertise=$(POD).sengi.sengi.svc"]
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          securityContext: {runAsUser: 1000}
          readinessProbe: {httpGet: {scheme: HTTPS, port: 8020, path: /readyz}}
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: keys, mountPath: /keys}
            - {name: data, mountPath: /data}
        - name: jobtracker
          image: sengi:0.1.1
          args: [jobtracker, --config=/config/sengi.toml, --dir=/data/jobtracker, --port=8021, "--advertise=$(POD).sengi.sengi.svc"]
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          securityContext: {runAsUser: 1000}
          readinessProbe: {httpGet: {scheme: HTTPS, port: 8021, path: /readyz}}
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: keys, mountPath: /keys}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, configMap: {name: sengi}}
        - {name: keys, secret: {secretName: sengi-keys, defaultMode: 0440}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: worker}
spec:
  serviceName: sengi
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: sengi, role: worker}}
  template:
    metadata: {labels: {app: sengi, role: worker}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: sengi}}}
      containers:
        - name: datanode
          image: sengi:0.1.1
          args: [datanode, --config=/config/sengi.toml, --dir=/data/datanode, --port=8022, "--advertise=$(POD).sengi.sengi.svc", --node=$(POD)]
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          securityContext: {runAsUser: 1000}
          readinessProbe: {httpGet: {scheme: HTTPS, port: 8022, path: /readyz}}
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: keys, mountPath: /keys}
            - {name: data, mountPath: /data}
        - name: tasktracker
          image: sengi:0.1.1
          args: [tasktracker, --config=/config/sengi.toml, --dir=/data/tasktracker, --port=8023, "--advertise=$(POD).sengi.sengi.svc", --node=$(POD)]
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          # Root, so that it can run each user's tasks under an id of their own.
          securityContext: {runAsUser: 0}
          readinessProbe: {httpGet: {scheme: HTTPS, port: 8023, path: /readyz}}
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: keys, mountPath: /keys}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, configMap: {name: sengi}}
        - {name: keys, secret: {secretName: sengi-keys, defaultMode: 0440}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Gi}}}
